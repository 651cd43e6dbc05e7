import gradchain
from gradchain.hwgen.graph import Dense, Flatten, Network


def test_the_kernel_that_stalls_a_chain_is_named_and_traced(tmp_path):
    """Every other kernel stalls too, for want of input or of room."""
    network = Network("line", (1, 1, 2), (Flatten("flatten"), Dense("fc", 2, bias=False)))
    design = gradchain.generate(network, precision="int8", batch_size=4, out=tmp_path)
    path = next(tmp_path.glob("board0/*/fc_gradient_0.cpp"))
    path.write_text(path.read_text().replace("sums_due && ROOM(sums)", "sums_due && running"))

    found = gradchain.verify(design, only="chain", seed=1, trace=True)
    assert (found.passed, found.failed) == (0, 2)
    for result in found.failures:
        (problem,) = result.problems
        assert problem.startswith("fc_gradient_0, port sums: stalled after 0 of")
        assert " sums_due_s0 " in result.waveform.with_name(f"{result.run}.vcd").read_text()
