"""What is built on HSIC: CCA, COCO, supervised PCA, ICA, unfolding and feature selection."""
