"""Descriptions of the settings that several methods share."""

_SCALED = "scaled down for some architectures and for pretrained weights"

EPOCHS = "Number of passes over the training images."
BATCH_SIZE = "Number of images in a training step."
SHIFT = (
    "Augmentation by translation: the most that a training image is moved, as a share of its "
    "side. Unrelated to --shift, which corrupts test images."
)
MOMENTUM = "Share of the velocity that each step keeps."
WEIGHT_DECAY = "Strength of the L2 penalty (no unit): this times a weight is added to its gradient."
ADAM_STEP = f"Adam's first step size (no unit), which falls along a cosine; {_SCALED}."
STEP_SIZE = f"Step size on the mean loss at the start of a cycle (no unit), {_SCALED}."
BURN_IN = "Number of epochs before the first cycle, which give no samples."

PRIOR_PRECISION = "Precision of the Gaussian prior on each weight, as 1 / variance."
SHARED_PRIOR_PRECISION = (
    f"{PRIOR_PRECISION} `sgd` takes the one that sgd's weight decay implies: that times the number "
    "of training images, or 10 if that is more."
)
TUNED_PRIOR_PRECISION = f"{SHARED_PRIOR_PRECISION} 0 chooses it by validation NLL."
LEAST_STEPS = (
    "Least number of steps in an epoch. With few images an epoch is then several passes over them."
)
WEIGHT_SAMPLES = "Number of draws of the weights that a prediction averages."
MEMBERS = "Number of independent fits in the ensemble."
MAX_WEIGHTS = (
    "Greatest number of weights in the posterior, taken as whole layers from the output "
    "backwards. The others stay at sgd's values."
)
BATCH_NORM_IMAGES = (
    "Greatest number of training images that measure BatchNorm's statistics for each draw."
)
