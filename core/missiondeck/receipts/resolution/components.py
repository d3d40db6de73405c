"""Strongly connected components. Iterative, because a chain may be thousands of nodes deep."""

from collections.abc import Callable, Iterable, Iterator


def iter_strong_components[Node](
    nodes: Iterable[Node], get_parents: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Yield the components of `nodes` in topological order, parents first (Tarjan's algorithm)."""
    visit_index: dict[Node, int] = {}
    low_link: dict[Node, int] = {}  # Holds a node only until its component is complete.
    stack: list[Node] = []

    def visit_node(node: Node) -> tuple[Node, Iterator[Node], int]:
        visit_index[node] = low_link[node] = len(visit_index)
        stack.append(node)
        return node, iter(get_parents(node)), len(stack) - 1

    for start in nodes:
        path = [] if start in visit_index else [visit_node(start)]
        while path:
            node, remaining_parents, stack_index = path[-1]
            for parent in remaining_parents:
                if parent not in visit_index:
                    path.append(visit_node(parent))
                    break
                if parent in low_link:
                    low_link[node] = min(low_link[node], visit_index[parent])
            else:
                path.pop()
                if low_link[node] < visit_index[node]:
                    child = path[-1][0]
                    low_link[child] = min(low_link[child], low_link[node])
                    continue
                component = stack[stack_index:]
                del stack[stack_index:]
                for member in component:
                    del low_link[member]
                yield component
