"""Google Kubernetes Engine: TPU families, Warden and dynamic slicing."""
