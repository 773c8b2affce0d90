"""Sequential transfer between tabular MDPs with a generative model (Tirinzoni, Poiani & Restelli, 2020)."""
