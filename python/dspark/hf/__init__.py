"""Drafting for Hugging Face transformers, which `pip install 'dspark[transformers]'` adds.

model.generate(**inputs, custom_generate=dspark.hf.generate, drafter=drafter)
"""

from dspark.hf.decoding import Acceptance, generate

__all__ = ["Acceptance", "generate"]
