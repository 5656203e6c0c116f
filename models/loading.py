"""Loading pretrained models: quiet output, clear errors, and no weight left at random."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.utils import logging

from bias_bench.core.errors import BiasBenchError, InputError, first_line
from bias_bench.models.backbone import Backbone
from bias_bench.models.checkpoint import Checkpoint
from bias_bench.models.tokens import Tokens

MIN_VOCABULARY = 10
SAFELY: dict[str, Any] = {
    "dtype": torch.float32,
    "use_safetensors": True,
    "trust_remote_code": False,
}


@contextmanager
def loading(name: str, bars: bool = False) -> Iterator[None]:
    """Turn whatever a missing or corrupt checkpoint raises into an `InputError`."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not bars:
        logging.disable_progress_bar()
    try:
        yield
    except BiasBenchError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the model '{name}': {first_line(error).rstrip('.')}. Give a Hub id, or "
            "a folder with a whole config, tokenizer and safetensors weights."
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def pick_device(name: str | None) -> torch.device:
    """The named device, or else a CUDA GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = first_line(error)[:100].rstrip(".")
        raise InputError(f"Cannot use --device {name}: {cause}. Try cpu or cuda.") from None
    return device


def load_backbone(checkpoint: Checkpoint, device: torch.device | str = "cpu") -> Backbone:
    name, folder = checkpoint.name, checkpoint.folder
    with loading(name), torch.random.fork_rng(devices=[]):
        # Absent weights are never used, but two loads of one checkpoint must still be equal.
        torch.default_generator.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        not_an_encoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or not_an_encoder:
            raise InputError(
                f"The model '{name}' is not a masked language model, the only kind that can be "
                "measured. Choose one such as BERT or RoBERTa."
            )
        model, absent = _load(transformers.AutoModelForMaskedLM, checkpoint)
        if lost := sorted(key for key in absent if key.startswith(f"{model.base_model_prefix}.")):
            raise InputError(f"The model '{name}' lacks weights, such as {lost[0]}. Save it again.")
        has_pooler = _restore_pooler(model, checkpoint)
        tokens = _load_tokens(checkpoint, model)
    return Backbone(model.to(device).eval(), tokens, None if absent else "masked", has_pooler)


def _load(auto_class: Any, checkpoint: Checkpoint) -> tuple[Any, set[str]]:
    model, info = auto_class.from_pretrained(checkpoint.folder, output_loading_info=True, **SAFELY)
    return model, set(info["missing_keys"])


def _restore_pooler(model: Any, checkpoint: Checkpoint) -> bool:
    """Masked-LM classes drop the pooler. Put it back, if the checkpoint holds its weights."""
    encoder, absent = _load(transformers.AutoModel, checkpoint)
    if absent or getattr(encoder, "pooler", None) is None:
        return False
    for name, module in encoder.named_children():
        if getattr(model.base_model, name, None) is None:
            setattr(model.base_model, name, module)
    return True


def _load_tokens(checkpoint: Checkpoint, model: Any) -> Tokens:
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        checkpoint.folder, trust_remote_code=False
    )
    # With its files missing, transformers makes a tokenizer that reads every word as unknown.
    rows = model.get_input_embeddings().num_embeddings
    empty = len(tokenizer) - len(tokenizer.all_special_ids) < MIN_VOCABULARY
    if empty or len(tokenizer) > rows or tokenizer.mask_token_id is None:
        raise InputError(
            f"The model '{checkpoint.name}' has no tokenizer with a mask token that fits its "
            f"{rows} token embeddings. Save its tokenizer to the same folder."
        )
    # Some models count positions from just after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = model.config.max_position_embeddings - (0 if padding is None else padding + 1)
    return Tokens(tokenizer, positions)
