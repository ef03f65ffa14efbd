"""Hygon DCUs."""

from stowage.formats.config.devices import ResourceNames
from stowage.formats.vendors.hami_plugin import Filters, HamiPlugin


class Hygon(HamiPlugin):
    name, word, stem = "Hygon", "DCU", "dcu"
    register = "hami.io/node-dcu-register"
    filters = Filters(
        "hygon.com/use-gpuuuid", "hygon.com/nouse-gpuuuid", "hygon.com/use-dcutype", "hygon.com/nouse-dcutype"
    )
    usual_names = ResourceNames("hygon.com/dcunum", "hygon.com/dcumem", "hygon.com/dcucores")
    usual_shares = 4
