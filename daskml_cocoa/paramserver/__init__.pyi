from .filters import KKTFilter as KKTFilter
from .filters import Push as Push
from .filters import ThresholdFilter as ThresholdFilter
from .layout import TableLost as TableLost
from .table import Table as Table
from .worker import Worker as Worker
