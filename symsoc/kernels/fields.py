"""The groups of fields from which each kernel's struct is made."""

from symsoc.codegen.spec import Field

PATHS = (
    Field("long long", "steps"),
    Field("double*", "table", "a row a step, and one for the horizon"),
    Field("double*", "constants", "the numbers and row indices of rolled loops"),
    Field("int*", "indices"),
    Field("double*", "quantiles", "of the random initial states and parameters"),
    Field("double*", "weights", "the policy's; a row a step, unless the stride is 0"),
    Field("long long", "weights_stride"),
    Field("long long", "weights_size"),
    Field("long long", "paths", "in an iteration"),
    Field("long long", "iteration", "the first to run"),
    Field("unsigned long long", "seed"),
    Field("double*", "supplied", "normals from the caller, block by block; or NULL"),
    Field("long long", "shares", "each has its own sums, so that no bit depends on the thread count"),
    Field("long long", "first_share"),
    Field("long long", "last_share"),
    Field("double*", "sums", "for each share: the cost, the gradient, the measured means; last, the paths past a wall"),
    Field("long long", "sums_size"),
    Field("double*", "states", "takes each path, unless NULL"),
    Field("long long", "unrecorded", "paths are recorded on steps that are halved this many times less"),
)
BACKWARD = (Field("long long", "backward", "whether to run the adjoint"),)
MEANS = (Field("double*", "means", "a row a step: the value of each Mean, then its price"),)
ADJOINTS = (Field("double*", "adjoints", "takes each path's, unless NULL"),)
RECORDS = (*ADJOINTS, Field("double*", "controls", "likewise"), Field("double*", "costs", "likewise"))
BASELINE = (*ADJOINTS, Field("double*", "baseline", "the control variate"), Field("long long", "baseline_stride"))
SOBOL = (
    Field("long long", "replicates", "independent Sobol samples; 0 for pseudo-random numbers"),
    Field("unsigned int*", "sobol", "for each dimension: the first points, then direction numbers"),
    Field("long long", "sobol_dimensions"),
    Field("int*", "dimensions", "of each row of normals"),
    Field("int*", "bridge_rows", "pairs of rows that the Brownian bridge rotates"),
    Field("double*", "bridge_angles", "their cosines and sines"),
    Field("long long", "bridge_size"),
    Field("double*", "strata", "the tail probabilities between which the first normal lies, in turn; or NULL"),
    Field("long long", "strata_count"),
    Field("double*", "mirror_normal", "of the reflection that turns the first normal towards the costly tail"),
)
DESCENT = (
    Field("long long", "last_iteration"),
    Field("double", "rate"),
    Field("double", "decay", "the rate is divided by sqrt(1 + decay * iteration)"),
    Field("double*", "rates", "one an iteration, in place of `rate`; or NULL"),
    Field("double*", "scales", "each weight's own factor on the rate"),
    Field("double*", "average", "the sum of the iterates from `average_from` on"),
    Field("long long", "average_from"),
    Field("double*", "history", "summed cost and squared change, for each `history_every` iterations"),
    Field("long long", "history_every"),
    Field("double*", "previous", "the weights at the last entry of the history"),
)
MESH = (
    Field("double*", "mesh", "a row of `mesh_stride` for each state"),
    Field("long long", "mesh_points"),
    Field("long long", "mesh_stride"),
)
