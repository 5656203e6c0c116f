"""Write a fit that is one PEFT adapter as a folder that plain peft loads."""

import warnings
from pathlib import Path

from bias_bench.models.additions import Lora
from bias_bench.models.additions.suspension import remove_additions
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.load.peft_adapter import MERGED
from bias_bench.models.load.pretrained import quietly

TASK_TYPES = {"causal": "CAUSAL_LM", "seq2seq": "SEQ_2_SEQ_LM"}


def write_adapter(fitted: Backbone, adapter: Lora, base: Checkpoint, folder: Path) -> None:
    """Save the adapter's config and weights, with the tokenizer. This takes `fitted` apart."""
    import peft

    # A checkpoint without a head is loaded as its body, whose layers' names lack this.
    model = fitted.model if fitted.kind else fitted.model.base_model
    prefix = "" if model is fitted.model else f"{fitted.model.base_model_prefix}."
    weights = {name.removeprefix(prefix): t for name, t in adapter.saved_tensors().items()}
    config = peft.get_peft_config(adapter.config | {"task_type": TASK_TYPES.get(str(fitted.kind))})
    if isinstance(config.target_modules, set):
        config.target_modules = {name.removeprefix(prefix) for name in config.target_modules}
    remove_additions(fitted)
    with warnings.catch_warnings(action="ignore"), quietly():
        wrapped = peft.get_peft_model(model, config)
        model.load_state_dict(weights, strict=False)
        config.base_model_name_or_path, config.revision = _origin(base)
        wrapped.save_pretrained(str(folder), save_embedding_layers=False)
        fitted.tokens.tokenizer.save_pretrained(folder)


def _origin(base: Checkpoint) -> tuple[str, str | None]:
    """Return where peft finds the base model: a folder, or a Hub id with any revision."""
    if Path(base.name).expanduser().is_dir() or base.folder.parent.name == MERGED:
        return str(base.folder.resolve()), None
    name, _, revision = base.name.partition("@")
    return name, revision or None
