"""Protobuf types made without protoc, and what protobuf itself reads from their records."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def file_of(syntax, messages, enums=None, name="test.proto"):
    """`messages` maps each name to fields as .proto has them: "repeated int32 a = 1", "map<K,V> m = 2".

    After the number may come "default:VALUE", "oneof:NAME", "packed" and "group".
    """
    file = descriptor_pb2.FileDescriptorProto(name=name, package="test", syntax=syntax)
    for enum_name, numbers in (enums or {}).items():
        values = [{"name": f"{enum_name}_{place}", "number": number} for place, number in enumerate(numbers)]
        file.enum_type.add(name=enum_name, value=values)

    def add(message, kind, field_name, number, label=_Field.LABEL_OPTIONAL):
        field = message.field.add(name=field_name, number=number, label=label)
        if kind[0].islower():
            field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type = _Field.TYPE_ENUM if kind in (enums or {}) else _Field.TYPE_MESSAGE
            field.type_name = f".test.{kind}"
        return field

    for message_name, lines in messages.items():
        message = file.message_type.add(name=message_name)
        for line in lines:
            declared, _, after = line.partition(" = ")
            *label, kind, field_name = declared.split()
            number, *words = after.split()
            options = dict(word.partition(":")[::2] for word in words)
            if kind.startswith("map<"):
                entry = message.nested_type.add(
                    name=f"{field_name.title()}Entry", options={"map_entry": True}
                )
                key, value = kind[4:-1].split(",")
                add(entry, key, "key", 1), add(entry, value, "value", 2)
                kind, label = f"{message_name}.{entry.name}", ["repeated"]
            field = add(message, kind, field_name, int(number), 3 if label == ["repeated"] else 1)
            if "default" in options:
                field.default_value = options["default"]
            if "packed" in options:
                field.options.packed = True
            if "group" in options:
                field.type = _Field.TYPE_GROUP
            if "oneof" in options:
                if options["oneof"] not in (names := [oneof.name for oneof in message.oneof_decl]):
                    names.append(message.oneof_decl.add(name=options["oneof"]).name)
                field.oneof_index = names.index(options["oneof"])
    return file


def class_of(file, name):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"test.{name}"))


def value_at(message, path):
    """What one record's column should hold. A map's entries are in the order of their keys."""
    name, _, rest = path.partition("/")
    if name.endswith(":set"):
        return message.HasField(name.removesuffix(":set"))
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        part, _, rest = rest.partition("/")
        items = [key if part == "key" else value[key] for key in sorted(value)]
        return [value_at(item, rest) if rest else item for item in items]
    if field.is_repeated:
        return [value_at(item, rest) if rest else item for item in value]
    return value_at(value, rest) if rest else value
