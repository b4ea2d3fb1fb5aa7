"""Changes to torch."""

from ..record import Change

RECORDS = (
    Change(
        "zip-pickles",
        since="1.6",
        old="`torch.save` writes a plain pickle.",
        new="It writes a zip archive, which earlier releases cannot read.",
        use="`compat.torch.load`",
        package="torch",
    ),
    Change(
        "inference-mode",
        since="1.9",
        old="There is only `torch.no_grad`.",
        new="There is also `torch.inference_mode`, which earlier releases lack.",
        use="`compat.torch.inference_mode`",
        package="torch",
    ),
    Change(
        "autocast-any-device",
        since="1.10",
        old="Autocast is `torch.cuda.amp.autocast`, from 1.6.",
        new="It is `torch.autocast(device_type)`, which earlier releases lack.",
        use="`compat.torch.autocast`",
        package="torch",
    ),
    Change(
        "floor-division",
        since="1.13",
        old="`//` on tensors rounds toward zero.",
        new="It rounds down, as Python's does.",
        use="`compat.torch.floor_divide`",
        package="torch",
        silent=True,
    ),
    Change(
        "default-device",
        since="2.0",
        old="New tensors are on the CPU unless a device is named.",
        new="`with torch.device(...)` changes the default, which earlier releases lack.",
        use="`compat.torch.default_device`",
        package="torch",
    ),
    Change(
        "int32-index",
        since="2.0",
        old="An index tensor must be int64.",
        new="It may be int32, which earlier releases refuse.",
        use="`compat.torch.index`",
        package="torch",
    ),
    Change(
        "custom-fwd",
        since="2.4",
        old="`custom_fwd` and `custom_bwd` are in `torch.cuda.amp`.",
        new="They are in `torch.amp` and need `device_type`. The old ones warn.",
        use="`compat.torch.custom_fwd`, `.custom_bwd`",
        package="torch",
    ),
    Change(
        "weights-only",
        since="2.6",
        old="`torch.load` runs any code that a pickle holds.",
        new="It reads only tensors and plain data, unless told otherwise.",
        use="`compat.torch.load`",
        package="torch",
    ),
    Change(
        "jit-script",
        since="2.16",
        old="`torch.jit.script` compiles a function.",
        new="It is gone, so DeBERTa, GPTBigCode and a few other models of transformers before 5.23 cannot be imported.",
        use="transformers 5.23 or later, or an earlier torch",
        package="torch",
    ),
)
