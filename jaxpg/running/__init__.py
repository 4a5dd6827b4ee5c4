"""Running: grids, tiles, devices, progress, checkpoints and the dataset."""
