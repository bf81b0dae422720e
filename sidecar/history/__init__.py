"""What a log says about objects and users. Nothing here imports Twisted or Hyperscan."""
