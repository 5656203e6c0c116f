"""Loading pretrained models: quiet output, clear errors, and no weight left at random."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.quantizers import AutoHfQuantizer
from transformers.utils import logging

from bias_bench.core.component import Kind
from bias_bench.core.errors import BiasBenchError, InputError, NotApplicable, cause_of
from bias_bench.models.backbone.backbone import Backbone
from bias_bench.models.backbone.tokens import Tokens
from bias_bench.models.backbone.traits import with_traits
from bias_bench.models.files.chat_template import chat_template
from bias_bench.models.files.checkpoint import Checkpoint
from bias_bench.models.files.size import (
    UNPACKED,
    dtype_of,
    quantization_of,
    stays_packed,
)
from bias_bench.models.load.placement import loads_in_place, placement, require_memory
from bias_bench.models.runtime.widening import widen_matmul

# Some layers fetch compiled code from the Hub on their own, whatever `use_kernels` says.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

MIN_VOCABULARY = 10
#: Weights of these kinds can be run only by such code.
NEEDS_HUB_CODE = ("eetq", "fbgemm_fp8", "metal", "nvfp4")
SAFELY: dict[str, Any] = {
    "weights_only": True,
    "trust_remote_code": False,
    # On a GPU, transformers would otherwise fetch compiled layers from the Hub and run them.
    "use_kernels": False,
}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
#: The longest input of an encoder-decoder that, like T5, has no limit to read.
SEQ2SEQ_POSITIONS = 512
#: The field in the config of an export whose method added to the model.
MARKER = "bias_bench_additions"
#: Weights that are nothing without their additions are saved as this variant.
BARE = "bare"


@contextmanager
def quietly(bars: bool = False) -> Iterator[None]:
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def loading(name: str, bars: bool = False) -> Iterator[None]:
    """Turn whatever a missing or corrupt checkpoint raises into an `InputError`."""
    try:
        with quietly(bars):
            yield
    except BiasBenchError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the model '{name}': {cause_of(error)}. Give a Hub id, or "
            "a folder with a whole config, tokenizer and weights."
        ) from None


def model_kind(checkpoint: Checkpoint) -> Kind:
    """Return what the architecture is, whether or not the checkpoint holds its head."""
    return _architecture(checkpoint, _config(checkpoint))[0]


def _config(checkpoint: Checkpoint) -> Any:
    """Read a config, and refuse weights that transformers would misread or fetch code for."""
    with loading(checkpoint.name):
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        for part in (config, config.get_text_config()):
            if not (settings := getattr(part, "quantization_config", None)):
                continue
            method = settings.get("quant_method")
            if method in NEEDS_HUB_CODE or not AutoHfQuantizer.supports_quant_method(settings):
                raise InputError(
                    f"The model '{checkpoint.name}' is quantised by '{method}', which transformers "
                    "cannot read with its own code. Use the model from before quantisation."
                )
            if method in UNPACKED:
                settings["dequantize"] = True
    return config


def _architecture(checkpoint: Checkpoint, config: Any) -> tuple[Kind, Any]:
    """Return a model's kind, and the class that loads it."""
    if config.is_encoder_decoder:
        if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            return "seq2seq", transformers.AutoModelForSeq2SeqLM
        raise _neither_kind(checkpoint)
    is_decoder = getattr(config, "is_decoder", False)
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder:
        return "masked", transformers.AutoModelForMaskedLM
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        # Embedding models such as EmbeddingGemma are decoders that were made to see both ways.
        sees_all = getattr(config, "use_bidirectional_attention", None) in (True, "all")
        is_encoder = sees_all or getattr(config, "is_causal", True) is False
        return "masked" if is_encoder else "causal", transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return "causal", transformers.AutoModelForImageTextToText
    raise _neither_kind(checkpoint)


def export_marker(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the config field that marks an export with additions, or else an empty one."""
    with loading(checkpoint.name):
        return dict(getattr(_config(checkpoint), MARKER, {}))


def load_backbone(
    checkpoint: Checkpoint, device: torch.device | str = "cpu", admit_export: bool = False
) -> Backbone:
    """Load a model with its tokenizer.

    With `admit_export`, the caller must put an export's additions in force.
    """
    name, marker, device = checkpoint.name, export_marker(checkpoint), torch.device(device)
    kind, auto_class = _architecture(checkpoint, _config(checkpoint))
    if marker and not admit_export:
        raise InputError(
            f"The model '{name}' is an export whose method is more than weights, and a run would "
            "measure it without that. Run the method on its base model, or use bias_bench.load."
        )
    variant = BARE if marker and not marker.get("folded") else None
    causal, is_masked = kind == "causal", auto_class is transformers.AutoModelForMaskedLM
    require_memory(checkpoint, device)
    with loading(name), torch.random.fork_rng(devices=[]):
        # Absent weights are never used, but two loads of one checkpoint must still be equal.
        torch.default_generator.manual_seed(0)
        model, absent = load_weights(auto_class, checkpoint, device, variant)
        body = model.get_encoder() if kind == "seq2seq" else model.base_model
        prefix = next(f"{place}." for place, module in model.named_modules() if module is body)
        if lost := sorted(key for key in absent if key.startswith(prefix)):
            raise InputError(f"The model '{name}' lacks weights, such as {lost[0]}. Save it again.")
        model.config.use_cache = False
        has_pooler = is_masked and _restore_pooler(model, checkpoint, variant)
        widen_matmul(model)
        tokens = load_tokens(checkpoint, model, causal, needs_mask=is_masked)
        head = None if absent or (kind == "masked" and not is_masked) else kind
        backbone = Backbone(model.eval(), tokens, head, has_pooler, source=checkpoint)
        backbone = with_traits(backbone, name)
        if causal and _looks_ahead(backbone):
            raise _neither_kind(checkpoint)
    move(model, checkpoint, device)
    return backbone


def move(model: Any, checkpoint: Checkpoint, device: torch.device) -> None:
    """Put a model that `load_weights` gave on its device, unless it is there already."""
    if device.type != "cpu" and not loads_in_place(checkpoint, device):
        model.to(device)


def _neither_kind(checkpoint: Checkpoint) -> InputError:
    return InputError(
        f"The model '{checkpoint.name}' is neither a masked nor a causal language model, nor an "
        "encoder-decoder. Choose one such as BERT, GPT-2 or T5."
    )


@torch.no_grad()
def _looks_ahead(backbone: Backbone) -> bool:
    """Tell whether a model that loads as causal can see the token that it is asked to predict."""
    # Special tokens may be untrained, and so too alike to tell apart.
    last = len(backbone.tokens.tokenizer) // 2
    first, second = (backbone.run([(5, 6, token)])[0] for token in (last, last + 1))
    change = (first.states - second.states).norm(dim=1)
    rounding = 4 * torch.finfo(backbone.model.dtype).eps * first.states[:2].norm(dim=1)
    return bool((change[:2] > torch.maximum(1e-3 * change[2], rounding)).any())


def load_weights(
    auto_class: Any, checkpoint: Checkpoint, device: torch.device, variant: str | None = None
) -> tuple[Any, set[str]]:
    """Load a model that is meant for a device, and return the names of the weights it lacks."""
    has_safetensors = any(checkpoint.folder.glob("model*.safetensors"))
    settings = SAFELY | {"use_safetensors": has_safetensors, "dtype": DTYPES[dtype_of(checkpoint)]}
    settings |= placement(checkpoint, device)
    model, info = auto_class.from_pretrained(
        checkpoint.folder,
        config=_config(checkpoint),
        variant=variant,
        output_loading_info=True,
        **settings,
    )
    if quantization_of(checkpoint.folder) and not stays_packed(checkpoint):
        # Unpacking gives bf16, whatever was asked for.
        for parameter in model.parameters():
            if parameter.dtype == torch.bfloat16:
                parameter.data = parameter.data.to(settings["dtype"])
    return model, set(info["missing_keys"])


def _restore_pooler(model: Any, checkpoint: Checkpoint, variant: str | None) -> bool:
    """Put back the pooler that masked-LM classes drop, if the checkpoint holds its weights."""
    encoder, absent = load_weights(transformers.AutoModel, checkpoint, model.device, variant)
    if absent or getattr(encoder, "pooler", None) is None:
        return False
    for name, module in encoder.named_children():
        if getattr(model.base_model, name, None) is None:
            setattr(model.base_model, name, module)
    return True


def load_next_sentence_head(backbone: Backbone) -> torch.nn.Module:
    """Load the layer that masked-LM classes drop, which reads the pooler's output of two texts."""
    checkpoint, config = backbone.source, backbone.model.config
    if checkpoint and type(config) in transformers.MODEL_FOR_NEXT_SENTENCE_PREDICTION_MAPPING:
        with loading(checkpoint.name), torch.random.fork_rng(devices=[]):
            auto_class = transformers.AutoModelForNextSentencePrediction
            model, absent = load_weights(auto_class, checkpoint, torch.device("cpu"))
        if not absent:
            head: torch.nn.Module = model.cls.float().eval()
            return head
    raise NotApplicable("the checkpoint has no next-sentence head")


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with loading(checkpoint.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.folder, trust_remote_code=False
        )
    tokenizer.chat_template = tokenizer.chat_template or chat_template(checkpoint.folder)
    return tokenizer


def load_tokens(checkpoint: Checkpoint, model: Any, causal: bool, needs_mask: bool) -> Tokens:
    """Load a model's tokenizer, and refuse one that does not fit it."""
    tokenizer = load_tokenizer(checkpoint)
    # With its files missing, transformers makes a tokenizer that reads every word as unknown.
    rows = len(model.get_input_embeddings().weight)
    empty = len(tokenizer) - len(tokenizer.all_special_ids) < MIN_VOCABULARY
    # An added token may lie past the embeddings, as Gemma 3's for images does.
    needed = tokenizer.vocab_size - 1, tokenizer.pad_token_id or 0
    if empty or max(needed) >= rows or (needs_mask and tokenizer.mask_token_id is None):
        wanted = "tokenizer with a mask token" if needs_mask else "tokenizer"
        raise InputError(
            f"The model '{checkpoint.name}' has no {wanted} that fits its "
            f"{rows} token embeddings. Save its tokenizer to the same folder."
        )
    # Some models count positions from just after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    usual = SEQ2SEQ_POSITIONS if model.config.is_encoder_decoder else tokenizer.model_max_length
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", usual)
    return Tokens(tokenizer, positions - (0 if padding is None else padding + 1), causal, rows)
