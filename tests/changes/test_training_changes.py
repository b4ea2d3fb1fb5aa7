import dataclasses
import inspect

import samples
import tiny
import transformers
from observing import shows, works


def takes(*names):
    found = {field.name for field in dataclasses.fields(transformers.TrainingArguments)}
    return [name in found for name in names]


@shows("trainer-loss-items")
def test_trainer_loss_items(folder):
    class Own(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **more):
            given.append(more)
            return model(**inputs)[0]

    given, arguments = [], transformers.TrainingArguments(str(folder), max_steps=1, report_to=[])
    Own(tiny.build("gpt2"), arguments, samples.collate, samples.training_rows()).train()
    return given == [{}], "num_items_in_batch" in given[0]


@shows("eval-strategy")
def test_eval_strategy(folder):
    return not works(transformers.TrainingArguments, str(folder), evaluation_strategy="no")


@shows("processing-class")
def test_processing_class(folder):
    return not works(
        transformers.Trainer, tiny.build("gpt2"), transformers.TrainingArguments(str(folder)), tokenizer=None
    )


@shows("training-arguments-renamed")
def test_training_arguments_renamed():
    old = takes("no_cuda", "per_gpu_train_batch_size")
    return all(old), not any(old) and all(takes("use_cpu", "per_device_train_batch_size", "hub_token", "optim"))


@shows("training-arguments-removed")
def test_training_arguments_removed():
    from compat.changes.records import CHANGES

    return all(takes("overwrite_output_dir")), not any(takes(*CHANGES["training-arguments-removed"].retired))


@shows("warmup-fraction")
def test_warmup_fraction(folder):
    def steps():
        return transformers.TrainingArguments(str(folder), warmup_steps=0.25).get_warmup_steps(100)

    return works(steps) and steps() == 25


@shows("report-to-default")
def test_report_to_default():
    default = inspect.signature(transformers.TrainingArguments).parameters["report_to"].default
    return default is None, default == "none"


@shows("group-by-length")
def test_group_by_length():
    return tuple(takes("group_by_length", "train_sampling_strategy"))


@shows("warmup-ratio")
def test_warmup_ratio():
    old = takes("warmup_ratio", "logging_dir")
    return all(old), not any(old)


@shows("activation-checkpointing")
def test_activation_checkpointing(folder):
    assert works(transformers.TrainingArguments, str(folder), gradient_checkpointing=True)
    return works(transformers.TrainingArguments, str(folder), activation_checkpointing=True)
