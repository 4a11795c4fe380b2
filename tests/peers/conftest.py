import os

import pytest
import torch

# Triton reads this when it is imported. Where there is a GPU, the same tests run on it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
