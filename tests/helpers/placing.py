"""Designs whose stores are where a test wants them."""

from gradchain import Design
from gradchain.hwgen.design.folder import write_design
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.storage import Storage, Store, choices_of
from gradchain.hwgen.render import Templates
from gradchain.hwgen.targets.sources import design_files


def generate_with(network, storage, folder, templates=None, **options):
    plan = make_plan(make_request(network, **options), storage)
    write_design(design_files(plan, Templates(templates)), folder)
    return Design.open(folder)


def random_storage(network, rng):
    def place():
        return str(rng.choice(["local", "neighbour", "dram"]))

    def store(height):
        rows = [rows for rows in range(1, 3 * height + 1) if height % rows == 0 or rows % height == 0]
        return Store() if (where := place()) == "local" else Store(where, int(rng.choice(rows)))

    return {
        node.name: Storage(
            *map(store, (node.output.height, node.input.height, node.output.height)),
            place(),
            place(),
            place(),
        ).within(choices_of([node, *tail]))
        for node, *tail in network.stages
    }
