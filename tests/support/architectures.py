"""Tiny random models of many architectures."""

import torch
import transformers

from support import SIZE, bert_tokenizer

HEADS = {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = HEADS | {"num_local_experts": 2, "num_experts_per_tok": 1}
MASKED = {
    **dict.fromkeys("bert roberta albert distilbert xlm-roberta electra mpnet".split(), {}),
    **dict.fromkeys("deberta deberta-v2 modernbert roformer fnet nystromformer yoso".split(), {}),
    "convbert": {"embedding_size": 32},
    "squeezebert": {"embedding_size": 32},
}
CAUSAL = {
    **dict.fromkeys("gpt2 gpt_neox bloom falcon phi modernbert-decoder".split(), {}),
    **dict.fromkeys("llama mistral qwen3 gemma2 gemma3_text olmo2".split(), HEADS),
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "mixtral": EXPERTS,
    "gpt_oss": EXPERTS,
    "mamba": {},
}


def save_model(folder, architecture, causal=None, **settings):
    causal = architecture in CAUSAL if causal is None else causal
    tokenizer = bert_tokenizer()
    sizes = SIZE | {"vocab_size": len(tokenizer), "pad_token_id": 0}
    sizes |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    sizes |= (MASKED | CAUSAL).get(architecture, {}) | settings
    config = transformers.AutoConfig.for_model(architecture, **sizes)
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
    torch.manual_seed(0)
    (model := auto.from_config(config).eval()).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def save_multimodal_gemma(folder):
    tokenizer = bert_tokenizer()
    text = SIZE | HEADS | {"vocab_size": len(tokenizer)}
    vision = {key: SIZE[key] for key in list(SIZE)[:4]} | {"image_size": 16, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
