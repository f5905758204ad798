"""Opening weights: trained ones, starting ones, published ones and a teacher's."""
