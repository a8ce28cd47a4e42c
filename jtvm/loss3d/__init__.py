"""Losses between point clouds."""

from jtvm.loss3d.chamfer import ChamferLoss, chamfer_loss
from jtvm.loss3d.emd import EarthMoverDistance, earth_mover_distance

__all__ = ["ChamferLoss", "EarthMoverDistance", "chamfer_loss", "earth_mover_distance"]
