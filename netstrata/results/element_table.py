"""The mean wait, service time and propagation delay of each element."""

import numpy as np
import pandas as pd

from netstrata.common.arrays import FloatArray
from netstrata.network.routed_network import RoutedNetwork


def build_element_table(
    network: RoutedNetwork, loads: FloatArray, ingress_waits: FloatArray
) -> pd.DataFrame:
    """Build a row per element. `wait` and `service` are NaN for an element without traffic.

    `blame` is the element's fraction of the total waiting time in the network.

    Args:
        network: The routed network.
        loads: The offered utilization of each element.
        ingress_waits: The mean wait of each ingress, in seconds.
    """
    admitted_rate = network.ingresses.rate * network.ingresses.admission_probability
    # By Little's law, a rate times a mean time is a mean number of messages.
    rate, mean_in_queue, mean_in_service = (
        network.sum_by_element(admitted_rate * times).sum(axis=1)
        for times in (1, np.nan_to_num(ingress_waits), network.ingress_service_times)
    )
    rate = np.where(rate > 0, rate, np.nan)
    return pd.DataFrame(
        {
            "element": [network.get_element_name(element) for element in range(len(rate))],
            "load": loads,
            "wait": mean_in_queue / rate,
            "service": mean_in_service / rate,
            "propagation": network.elements.propagation,
            "blame": mean_in_queue / (mean_in_queue.sum() or 1),
        }
    )
