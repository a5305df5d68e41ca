"""Forecast the next 12 readings of many sensors from their last 48, in PyTorch, from windows over a table."""

import numpy as np
import options
import standins
import torch

import shardfeed as sf

args = options.parse(
    "a table sorted by 'sensor' and then by 'time', with a 'value' in each row", rows=40_000, epochs=2
)
source = args.data or standins.sensors(args.work, args.rows)
PAST, FUTURE = 48, 12

# The rows are stored once. A window is only a view of them, and never reaches from one sensor into the next.
readings = sf.convert(source, args.work / "shards")
time = readings.column("time")
late = time >= np.sort(time)[len(time) * 4 // 5]  # Split by time: a random split of windows would leak.
train, test = (
    readings[rows].windows(PAST + FUTURE, within="sensor").select("value") for rows in (~late, late)
)
scale = sf.transforms.Standardize.fit(readings[~late], "value")
train_batches = train.loader(256, shuffle=True, transform=scale, x="value").torch()
test_batches = test.loader(256, transform=scale, x="value").torch()

torch.manual_seed(0)
model = torch.nn.Linear(PAST, FUTURE)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for epoch in range(args.epochs):
    for values in train_batches:
        loss = torch.nn.functional.mse_loss(model(values[:, :PAST]), values[:, PAST:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: last loss {loss.item():.3f}")

with torch.no_grad():
    close = [(model(values[:, :PAST]) - values[:, PAST:]).abs() < 0.25 for values in test_batches]
print(f"Held-out accuracy: {torch.cat(close).float().mean():.1%} of forecasts within 0.25 deviations")
