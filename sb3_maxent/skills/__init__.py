"""Skills from one stochastic network, and managers that select among them (Florensa, Duan & Abbeel, 2017)."""
