"""Boxes, regions and their boundaries: membership, points, normals and quadrature."""
