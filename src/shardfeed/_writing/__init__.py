"""Writing datasets: `convert`, the `Writer`, and the shard writer that both use.

    convert   recognize -> Source -> Encoder -> ShardPlan ----> ShardWriter -> Destination.commit
    Writer    WriterSession -> RecordWriter -> Builder -------'

A conversion knows its rows and schema beforehand, so it can plan its shards and carry on after a kill. A Writer learns
them as records come. So do an iterable and a transform's results, which take the Writer's path.

Three words have one meaning each here. A *job* reads or encodes a few MiB of rows on a thread. A *task* is work for an
`Executor`, which may run in another process. A *part* is one of several Writers that make one dataset.
"""
