"""DQN and TD3 whose Q networks also learn to predict the next state (Tercan & Anderson, 2021)."""
