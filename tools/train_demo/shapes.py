"""The sizes of both models. Four heads and four experts let them run on up to four ranks."""

VOCABULARY = 264  # the bytes, then special tokens, up to a multiple of 8
BOS, EOS, MASK, PAD = range(256, 260)
CONTEXT = 384  # the length of every training sequence
EPSILON = 1e-5

HIDDEN = 256
HEADS = 4
MLP_WIDTH = 640

# MLA
LATENT = 128
NOPE, ROPE, VALUE = 32, 32, 64

# The target
LAYERS = ("kda", "mla", "kda", "mla")
KDA_HEAD = 64
CONVOLUTION = 4
EXPERTS, EXPERTS_PER_TOKEN, EXPERT_WIDTH = 4, 2, 128
ROUTED_SCALE = 2.0
LATENT_EPSILON = 1e-6

# The drafter
DRAFTER_LAYERS = 3
DRAFTS = 7
TAPS = (1, 2, 3)
MARKOV_RANK = 128
ROPE_THETA = 1000.0
