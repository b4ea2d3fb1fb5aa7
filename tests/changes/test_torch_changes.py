import fractions
import pickle
import zipfile

import torch
from observing import shows, works


@shows("zip-pickles")
def test_zip_pickles(folder):
    torch.save(torch.ones(2), str(folder / "saved.pt"))
    return zipfile.is_zipfile(folder / "saved.pt")


@shows("inference-mode")
def test_inference_mode():
    return works(lambda: torch.inference_mode())


@shows("autocast-any-device")
def test_autocast_any_device():
    return works(lambda: torch.autocast("cpu"))


@shows("floor-division")
def test_floor_division():
    quotient = int(torch.tensor([-3]) // 2)
    return quotient == -1, quotient == -2


@shows("default-device")
def test_default_device():
    def made():
        with torch.device("meta"):
            return torch.ones(1)

    return works(made) and made().is_meta


@shows("int32-index")
def test_int32_index():
    return works(lambda: torch.ones(3)[torch.tensor([1], dtype=torch.int32)])


@shows("custom-fwd")
def test_custom_fwd():
    return works(lambda: torch.amp.custom_fwd(device_type="cpu"))


@shows("weights-only")
def test_weights_only(folder):
    torch.save(fractions.Fraction(1, 3), str(folder / "saved.pt"))
    try:
        torch.load(str(folder / "saved.pt"))
    except pickle.UnpicklingError:
        return True
    return False


@shows("jit-script")
def test_jit_script():
    return not hasattr(torch.jit, "script")
