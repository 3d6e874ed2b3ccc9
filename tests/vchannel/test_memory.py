"""A finished channel's queues must be freed without the cyclic garbage collector."""

import gc

import netstrata
from netstrata.vchannel.stations import Station
from tests.studies import build_single_link


def count_stations():
    return sum(type(each) is Station for each in gc.get_objects())


def test_finished_channels_retain_no_stations():
    study = netstrata.load(build_single_link(500))
    netstrata.estimate(study, max_work=1e5, workers=1)  # compilation retains its arguments
    gc.collect()
    gc.disable()
    try:
        initial_count = count_stations()
        netstrata.estimate(study, max_work=1e5, workers=1)
        assert count_stations() == initial_count
    finally:
        gc.enable()
