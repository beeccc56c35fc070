"""Listing and uploading data sets."""

from fastapi import APIRouter

router = APIRouter(tags=["data sets"])
