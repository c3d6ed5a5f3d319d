"""GMPO, the fast loop: multi-conversation GRPO on a LoRA adapter. Only this package imports torch.

Where it departs from MemCoE:
- The policy emits edits to a memory, not a rewritten profile.
- A frozen model answers, so the answer's tokens are not trained: the release is only ever a writer.
- A round's compliance is multiplied by checks that the guideline cannot influence.
- By default the decision on each turn has its own reward and advantage.
- What the whole group was rewarded alike for is left out, so that its tokens do not dilute the others'.
- It trains a LoRA adapter, at a higher learning rate, optionally after a supervised warm-up.
"""

import warnings

# The new names of these arguments are missing from the older transformers that vLLM installs.
warnings.filterwarnings(
    "ignore", r"`(past_key_values|gradient_checkpointing\w*)` is deprecated", FutureWarning
)
