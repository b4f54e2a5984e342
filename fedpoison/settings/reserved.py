"""The first release's names. Any later built-in gives way to an installed component of its name."""

_NAMES = """
alie antimodel appendix-d arc backdoor benign bounded-binary bounded-real bucketing bulyan caf
centered-clipping cifar-10 clipmean cnn cwmed cwtm dnc fang fashion-mnist fedavg fedmedian
fedtrimmedavg flower-bulyan flower-krum flower-multi-krum fltrust gaussian geomed glm
gradient-ascent ipm krum label-flip linear logistic mda meamed mean mimic min-max min-sum mlp
mnist multi-krum nnm non-finite optimal random-features relu resnet-18 robust-regression sign-flip
single-poison stationary takeover
"""

RESERVED = frozenset(_NAMES.split())
