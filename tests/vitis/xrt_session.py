"""Run as a program, because OpenCL's loader and XRT read their environment once. It prints what happened."""

import json
import sys

import numpy as np

import gradchain
from gradchain.host.cards.opening import open_cards
from gradchain.host.cards.xrt import Xrt
from gradchain.host.cluster.file import load_cluster
from gradchain.hwgen.design.bitstreams import identity

design = gradchain.Design.open(sys.argv[1])
manifest, seen = design.manifest, {}
try:
    gradchain.train(design, data=sys.argv[2], steps=1, device="xrt")
except gradchain.InputError as error:
    seen["refusal"] = str(error)


# No kernel runs, so from here on the card is taken to hold what it should.
ask = Xrt.identity
Xrt.identity = lambda self, loaded: ask(self, loaded) or identity(design.path, manifest, loaded.card.board)

cards = open_cards(design.path, manifest, Xrt(manifest), load_cluster(None, 1))
seen["memory units"] = len(cards.running[0].held)
lanes = {stream.name: stream.lanes for stream in manifest.streams}
with cards.streams() as streams:
    seen["reads"] = []
    for count in (1, 1_100_000, 5):  # the second takes two turns in the largest buffer
        for port in manifest.from_host:
            streams.write(port, np.ones((count, lanes[port]), np.int8))
        seen["reads"].append(len(streams.read("reports", count).wait()))
seen["still running"] = len(cards.running)
seen["probes"] = {probe.part: probe.passed for probe in gradchain.selftest(design)}
seen["doctor"] = next(finding.found for finding in gradchain.doctor() if finding.name == "Alveo cards")
print(json.dumps(seen))
