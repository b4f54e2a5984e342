"""Tests a rule against the contract of rules, for `fedpoison check` and `fp.check_rule`."""
