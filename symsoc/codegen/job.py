"""The one structure through which Python and a kernel talk. The templates declare it from this list."""

import ctypes
from typing import Any

FIELDS = [
    ("long long", "steps", ""),
    ("double*", "table", "a row a step, and one for the horizon"),
    ("double*", "constants", "the numbers and row indices of rolled loops"),
    ("int*", "indices", ""),
    ("double*", "quantiles", "of the random initial states and parameters"),
    ("double*", "means", "a row a step: the value of each Mean, then its price"),
    ("double*", "weights", "the policy's; a row a step, unless the stride is 0"),
    ("long long", "weights_stride", ""),
    ("long long", "weights_size", ""),
    # What to sample
    ("long long", "paths", "in an iteration; from each mesh point, if paths start there"),
    ("long long", "iteration", "the first to run"),
    ("long long", "backward", "whether to run the adjoint"),
    ("double*", "mesh", "a row of `mesh_stride` for each state"),
    ("long long", "mesh_points", ""),
    ("long long", "mesh_stride", ""),
    ("long long", "from_mesh", "whether paths start at each mesh point and time"),
    # Noise
    ("unsigned long long", "seed", ""),
    ("double*", "supplied", "normals from the caller, block by block; or NULL"),
    ("long long", "replicates", "independent Sobol samples; 0 for pseudo-random numbers"),
    ("unsigned int*", "sobol", "for each dimension: the first points, then direction numbers"),
    ("long long", "sobol_dimensions", ""),
    ("int*", "dimensions", "of each row of normals"),
    ("int*", "bridge_rows", "pairs of rows that the Brownian bridge rotates"),
    ("double*", "bridge_angles", "their cosines and sines"),
    ("long long", "bridge_size", ""),
    # Results. Paths are cut into shares, each with its own sums, so that no bit depends on the thread count.
    ("long long", "shares", ""),
    ("long long", "first_share", ""),
    ("long long", "last_share", ""),
    ("double*", "sums", "for each share: the cost, the gradient, the measured means"),
    ("long long", "sums_size", ""),
    ("double*", "states", "these four take each path, unless NULL"),
    ("double*", "controls", ""),
    ("double*", "adjoints", ""),
    ("double*", "costs", ""),
    # Descent
    ("long long", "last_iteration", ""),
    ("double", "rate", ""),
    ("double", "decay", "the rate is divided by sqrt(1 + decay * iteration)"),
    ("double*", "rates", "one an iteration, in place of `rate`; or NULL"),
    ("double*", "scales", "each weight's own factor on the rate"),
    ("double*", "average", "the sum of the iterates from `average_from` on"),
    ("long long", "average_from", ""),
    ("double*", "history", "summed cost and squared change, for each `history_every` iterations"),
    ("long long", "history_every", ""),
    ("long long", "cost_every", "a power of two: a single-path kernel may price only one iteration in so many"),
    ("double*", "previous", "the weights at the last entry of the history"),
    # The grid solver
    ("double*", "field", "Y and Z at each time and mesh point; or the control variate's coefficients"),
    ("long long", "field_stride", ""),
    ("long long", "samples", "for each conditional expectation"),
    ("double*", "masses", "the weight of each sample"),
    ("double*", "nodes", "the samples' normals; or NULL to draw them"),
    ("long long", "nodes_stride", "from one step's to the next"),
    ("double*", "drawn", "room for each thread to draw them"),
    ("long long", "first_step", "the sweep runs down to this step"),
    ("long long", "last_step", ""),
    # Threads
    ("long long", "threads", ""),
    ("double*", "scratch", ""),
    ("long long", "scratch_size", "for each thread"),
    ("long long*", "signals", ""),
]

# Slots of `signals`, each on its own cache line.
ARRIVED, STOP, DONE, FAILED = 0, 16, 32, 48

_TYPES: dict[str, Any] = {"long long": ctypes.c_int64, "unsigned long long": ctypes.c_uint64, "double": ctypes.c_double}


class Job(ctypes.Structure):
    _fields_ = [(name, _TYPES.get(kind, ctypes.c_void_p)) for kind, name, _ in FIELDS]
