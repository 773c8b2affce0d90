"""Transfer of pre-trained explorers: fine-tuning, replay buffer initialization, and export."""
