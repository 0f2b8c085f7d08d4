"""Constants that code with and without TensorFlow both need."""

MASK_KEY = "action_mask"
FIRST, MID, LAST = range(3)  # The values of TF-Agents' StepType.
UNRECORDED = 1e30  # For a log-probability: the policy has not changed since it acted.
