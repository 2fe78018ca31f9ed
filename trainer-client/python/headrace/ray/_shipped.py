"""What a Ray worker is told to `--import`: it registers the operators that the driver sent."""

from headrace.ray._shipping import Shipment

Shipment.receive()
