"""The terms of the score beside taste, one in each file."""

from .companions import Companions
from .look_alikes import LookAlikes
from .neighbors import Neighbors
from .network import Network
from .order import Order
from .other_kinds import OtherKinds
from .profiles import Profiles
from .repeats import Repeats
from .term import Term
from .trend import Trend

# An explanation lists them in this order.
TERMS: list[type[Term]]
TERMS = [Neighbors, LookAlikes, Trend, Order, Companions, Network, Repeats, OtherKinds, Profiles]


# These need no more than a matrix, so an ISRank can have them.
MATRIX_TERMS = Neighbors, LookAlikes
