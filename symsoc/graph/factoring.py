"""Shortening the chain of operations from one step to the next, for kernels that run a single path."""

from collections.abc import Sequence

from symsoc.graph.nodes import ONE, ZERO, Node, combine, walk, where

# Beyond this many carried values there is enough independent work to fill the processor anyway.
MOST_CARRIED = 8


def factor_out(updates: Sequence[Node], carried: Sequence[Node]) -> list[Node]:
    """Each update as a sum of coefficient * late value, with coefficients that do not wait for `carried`."""
    if len(carried) > MOST_CARRIED:
        return list(updates)
    forms: dict[Node, dict[Node, Node]] = {node: {node: ONE} for node in carried}
    for node in walk(updates, forms.__contains__):
        late = [a for a in node.args if a in forms]
        if node in forms or not late:
            continue
        if node.op == "sum":
            terms: dict[Node, list[tuple[float, Node]]] = {ONE: [(node.data[0], ONE)]}
            for c, argument in zip(node.data[1], node.args, strict=True):
                for value, coefficient in forms.get(argument, {ONE: argument}).items():
                    terms.setdefault(value, []).append((c, coefficient))
            forms[node] = {value: combine(parts) for value, parts in terms.items()}
        elif node.op == "mul" and len(late) == 1:
            early = node.args[node.args[0] is late[0]]
            forms[node] = {value: early * coefficient for value, coefficient in forms[late[0]].items()}
        elif node.op == "where" and _chooses_early(node, forms):
            then, otherwise = (forms.get(a, {ONE: a}) for a in node.args[2:])
            forms[node] = {
                value: where(node.args[0], node.args[1], then.get(value, ZERO), otherwise.get(value, ZERO))
                for value in then | otherwise
            }
        else:
            forms[node] = {node: ONE}
    return [_assemble(forms[node]) if node in forms else node for node in updates]


def _chooses_early(choice: Node, forms: dict[Node, dict[Node, Node]]) -> bool:
    """Whether its condition does not wait, and no branch holds a late value that may be undefined when not chosen."""
    late = [value for branch in choice.args[2:] for value in forms.get(branch, ())]
    return not any(a in forms for a in choice.args[:2]) and not any(value.risky for value in late)


def _assemble(form: dict[Node, Node]) -> Node:
    # Added one by one, so that each term is a multiply-add onto what was ready before it.
    result = form.get(ONE, ZERO)
    for value in sorted(
        form.keys() - {ONE}, key=lambda node: (node.depth, -node.data[1] if node.op == "input" else 0, node.rank)
    ):
        result = result + form[value] * value
    return result
