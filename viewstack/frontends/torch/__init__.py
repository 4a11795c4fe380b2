"""PyTorch's graphs, as recordings of traced arrays. Importing any module here imports PyTorch."""
