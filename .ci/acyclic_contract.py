"""An import-linter contract that forbids cycles between modules."""

import networkx as nx
from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class AcyclicContract(Contract):
    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        imports = nx.DiGraph(
            {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        )
        cycles = [
            nx.find_cycle(imports.subgraph(component))
            for component in nx.strongly_connected_components(imports)
            if len(component) > 1
        ]
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join([cycle[0][0], *(imported for _, imported in cycle)]))
