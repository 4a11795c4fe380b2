"""Pretrained models, on a real photograph and a real sound."""

from importlib.metadata import distribution

import numpy as np
import pytest
import scipy.io.wavfile
import scipy.signal
import torch
import transformers

import viewstack as vs
from benchmarks.model_cases import First
from examples.resnet18 import preprocess, read_photograph

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def run_both_ways(model, x):
    with torch.no_grad():
        expected = model(x).numpy()
        program = vs.from_torch(torch.export.export(model, (x,)))
        for found in (torch.compile(model, backend="viewstack")(x), program(x)):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * np.abs(expected).max())
    return found


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_classifier_sees_a_cat(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    logits = run_both_ways(First(model).eval(), torch.from_numpy(preprocess(read_photograph(None), 224, 224)))
    assert any(word in model.config.id2label[int(logits.argmax())] for word in ("cat", "tabby"))


def test_whispers_encoder():
    """On seven seconds of recorded music, which pygame ships as 8-bit samples."""
    rate, sound = scipy.io.wavfile.read(distribution("pygame").locate_file("pygame/examples/data/house_lo.wav"))
    samples = scipy.signal.resample_poly(sound / 128 - 1, 16_000, rate)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    run_both_ways(First(transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder).eval(), features)
