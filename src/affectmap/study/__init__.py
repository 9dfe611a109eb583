"""The comparison of Shamsi and Tahon: features × heads × routes."""
