import pytest
from torch import nn

from depthsweep.trainers.classifier import ClassifierTrainer
from depthsweep.trainers.interface import Parameter
from tests.trainers.toys import Perceptron, history


def test_a_function_that_builds_a_module_gets_the_loop():
    epochs = history(trainer=Perceptron(), epochs=8, lr=0.02, units=20)
    assert epochs[-1]["test_error"][0] < 10 < epochs[0]["val_error"][0]


def test_a_network_parameter_replaces_the_training_parameter_of_its_name():
    class Long(Perceptron):
        network_parameters = (Parameter(name="epochs", kind="int", default=99, low=1),)

    assert [p.default for p in Long.parameters if p.name == "epochs"] == [99]
    assert Long().resolve({}, None)["lr"] == 3e-3


def test_declaring_parameters_is_refused():
    with pytest.raises(TypeError, match="network_parameters"):
        type("Wrong", (ClassifierTrainer,), {"parameters": ()})


@pytest.mark.parametrize(
    ("built", "message"),
    [(None, "must return an nn.Module, not NoneType"), (nn.Flatten(), r"\(2, 3\).*\(2, 36\)")],
)
def test_a_wrong_network_is_named(built, message):
    class Wrong(ClassifierTrainer):
        def build(self, params, data):
            return built

    with pytest.raises((TypeError, ValueError), match=message):
        history(trainer=Wrong())
