"""Further programs that users would reach for: Diffrax with Optax, CasADi, and JAX for paths and dense models.

Each returns something to time. Call it once first: that call compiles.
"""

import numpy as np
import sympy as sp

from benchmarks.plain import Plain


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def diffrax_sgd(spec, steps, iterations, rate, batch):
    """Mini-batch SGD through Diffrax's Euler solver, with the cost as one more state."""
    import diffrax
    import optax

    jax, jnp = _jax()
    p = Plain(spec)
    dt = p.horizon / steps
    drift = sp.lambdify([p.t, p.x, p.u], [*p.b, p.f], "jax", cse=True)
    noise = sp.lambdify([p.t, p.x, p.u], [*p.sigma.tolist(), [0] * p.k], "jax", cse=True)
    final = sp.lambdify([p.x], p.h, "jax")

    def field(function):
        return lambda t, y, u: jnp.array(
            function(t, y[:-1], u[jnp.minimum(jnp.int32(t / dt + 1e-9), steps - 1)]), float
        )

    def path_cost(u, key):
        walk = jnp.cumsum(jax.random.normal(key, (steps + 1, p.k)) * dt**0.5, axis=0)
        brownian = diffrax.LinearInterpolation(jnp.arange(steps + 1) * dt, walk)  # far faster than a Brownian tree
        terms = diffrax.MultiTerm(diffrax.ODETerm(field(drift)), diffrax.ControlTerm(field(noise), brownian))
        options = {
            "args": u,
            "max_steps": steps + 1,
            "adjoint": diffrax.RecursiveCheckpointAdjoint(steps + 1),
            "throw": False,
        }
        end = diffrax.diffeqsolve(terms, diffrax.Euler(), 0, p.horizon, dt, jnp.append(p.x0, 0), **options).ys[-1]
        return end[-1] + final(end[:-1])

    descent = optax.sgd(rate / dt)

    def update(u, key):
        slope = jax.grad(lambda v: jax.vmap(path_cost, (None, 0))(v, jax.random.split(key, batch)).mean())(u)
        return optax.apply_updates(u, descent.update(slope, descent.init(u))[0]), None

    loop = jax.jit(lambda key: jax.lax.scan(update, jnp.zeros((steps, p.m)), jax.random.split(key, iterations))[0])
    return lambda: np.asarray(loop(jax.random.key(0)))


def casadi_collocation(spec, steps):
    """IPOPT on the trapezoidal rule, with the noise left out. Returns run() -> control(times)."""
    import casadi

    p = Plain(spec)
    functions = {name: getattr(casadi, name) for name in ("sin", "cos", "exp", "log", "sqrt", "tanh", "atan", "cosh")}
    rates = sp.lambdify([p.t, p.x, p.u], [*p.b, p.f], [functions])
    times = np.linspace(0, p.horizon, steps + 1)
    X, U = casadi.SX.sym("x", p.d, steps + 1), casadi.SX.sym("u", p.m, steps + 1)
    F = casadi.horzcat(
        *(casadi.vertcat(*rates(s, casadi.vertsplit(X[:, n]), casadi.vertsplit(U[:, n]))) for n, s in enumerate(times))
    )
    moves = (F[:, 1:] + F[:, :-1]) * (times[1] / 2)
    cost = casadi.sum2(moves[-1, :]) + sp.lambdify([p.x], p.h, [functions])(casadi.vertsplit(X[:, -1]))
    gaps = casadi.vertcat(X[:, 0] - p.x0, casadi.vec(X[:, 1:] - X[:, :-1] - moves[:-1, :]))
    problem = {"x": casadi.vertcat(casadi.vec(X), casadi.vec(U)), "f": cost, "g": gaps}
    solver = casadi.nlpsol("solver", "ipopt", problem, {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}})
    low, high = (
        [open_ if pair[i] is None else float(pair[i]) for pair in p.bounds] for i, open_ in enumerate((-np.inf, np.inf))
    )
    free = np.full(X.numel(), np.inf)
    limits = {"lbx": np.append(-free, low * len(times)), "ubx": np.append(free, high * len(times)), "lbg": 0, "ubg": 0}
    start = np.append(np.tile(p.x0, len(times)), np.zeros(U.numel()))

    def run():
        controls = np.array(solver(x0=start, **limits)["x"])[X.numel() :].reshape(len(times), p.m)
        return lambda at: np.column_stack([np.interp(at, times, column) for column in controls.T])

    return run


def jax_simulate(spec, controls, paths):
    """States, controls, pathwise adjoints and costs of Euler paths under a table of controls."""
    jax, jnp = _jax()
    p, steps = Plain(spec), len(controls)
    dt, w = p.horizon / steps, sp.symbols(f"w:{p.k}")
    moved = sp.Matrix(p.x) + p.b * dt + p.sigma * sp.Matrix(w) * dt**0.5
    advance = sp.lambdify([p.t, p.x, p.u, w], [*moved, p.f * dt], "jax", cse=True)
    final = sp.lambdify([p.x], p.h, "jax")

    def total(nudges, noise):
        def step(carry, item):
            (x, cost), (t, u, xi, nudge) = carry, item
            *later, spent = advance(t, x + nudge, u, xi)
            return (jnp.stack(later), cost + spent), x

        start = jnp.outer(p.x0, jnp.ones(paths)), jnp.zeros(paths)
        (x, cost), states = jax.lax.scan(step, start, (jnp.arange(steps) * dt, controls, noise, nudges[:-1]))
        cost += final(x + nudges[-1])
        return cost.sum(), (jnp.concatenate([states, x[None]]), cost)

    @jax.jit
    def run(key):
        inputs = jnp.zeros((steps + 1, p.d, paths)), jax.random.normal(key, (steps, p.k, paths))
        slopes, (states, costs) = jax.grad(total, has_aux=True)(*inputs)
        return (
            states.transpose(2, 0, 1),
            jnp.broadcast_to(controls, (paths, *controls.shape)),
            slopes.transpose(2, 0, 1),
            costs,
        )

    return lambda: jax.block_until_ready(run(jax.random.key(0)))


def jax_dense_sgd(spec, steps, iterations, rate, batch):
    """`jax_sgd` for `dense_linear`, written with matrix products."""
    jax, jnp = _jax()
    p = Plain(spec)
    dt, both = p.horizon / steps, np.array(sp.linear_eq_to_matrix(list(p.b), [*p.x, *p.u])[0], float)
    A, B, sigma = both[:, : p.d], both[:, p.d :], float(p.sigma[0])

    def cost(u, noise):
        def step(x, item):
            return x + (A @ x + (B @ item[0])[:, None]) * dt + sigma * dt**0.5 * item[1], jnp.sum(x * x)

        return (jax.lax.scan(step, jnp.outer(p.x0, jnp.ones(batch)), (u, noise))[1].sum() / batch + jnp.sum(u * u)) / 2

    def update(u, key):
        return u - rate * jax.grad(cost)(u, jax.random.normal(key, (steps, p.d, batch))), None

    loop = jax.jit(lambda key: jax.lax.scan(update, jnp.zeros((steps, p.m)), jax.random.split(key, iterations))[0])
    return lambda: np.asarray(loop(jax.random.key(0)))
