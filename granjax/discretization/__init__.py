"""Tables as bits (Carneros et al. 2012): the ELM, CAIM, C-Mantec, generalization complexity."""
