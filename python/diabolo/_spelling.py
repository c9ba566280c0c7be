"""The library's messages name options between backquotes, as C spells them. This gives Python's keywords instead."""

import re

_ALIKE = """accumulate background batch_size bgr boxes brightness clip_norm confidence crop denormalize depth ema fit
flip frame free_shapes iou labels linear logits loss luma mask_values max_file_bytes max_folding_work max_memory
max_nesting max_nodes max_plan_bytes max_rank mean min_snr model_rate momentum noise optimizer out_offset out_scale
overlap palette patience precision scale seed std stft stretch tile top turns weight_decay zoom"""
_KEYWORDS = {name: name for name in _ALIKE.split()} | {
    "class_number": "class_",
    "degradation": "degrade",
    "dia_image_session_request": "run_image() or run()",
    "dia_model_set_classes": "load()'s classes",
    "dia_session_run": "run()",
    "DIA_FORM_VALUES": "run()",
    "DIA_SOUND_VALUES": "values=True",
    "ignored_label": "ignore_label",
    "input_size": "size",
    "learning_rate": "lr",
    "normalises": "normalise",
    "output_rate": "sample_rate",
    "oversampling": "oversample",
    "repeats": "repeat",
    "rotation": "rotate",
    "states": "state",
    "validation_count": "validation",
    "warmup_steps": "warmup",
}
_NAME = f"(?:{'|'.join(_KEYWORDS)})"
_SETTING = re.compile(r"(\w+)(?: = (.+)|\((.+)\))?")
_OPTIONS = re.compile(rf"`({_NAME}(?:[ (][^`]*)?)`")


def _keyword(setting: str) -> str | None:
    found = _SETTING.fullmatch(setting)
    if not found or found[1] not in _KEYWORDS:
        return None
    value = found[2] or found[3]
    if value and value.startswith("DIA_"):
        value = f'"{value.rpartition("_")[2].lower()}"'
    return _KEYWORDS[found[1]] + (f"={'True' if value == 'true' else value}" if value else "")


def _keywords(options: re.Match[str]) -> str:
    keywords = [_keyword(setting) for setting in options[1].split(", ")]
    return options[0] if None in keywords else ", ".join(map(str, keywords))


def respelled(message: str) -> str:
    """`out_scale = 1, bgr = true` becomes out_scale=1, bgr=True. Other text between backquotes stays."""
    return _OPTIONS.sub(_keywords, message)
