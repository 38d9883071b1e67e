"""Every op in plain torch: the fallback on any device, and in any dtype."""

from lasc_torch.backends.registry import Backend, add_backend

BACKEND = add_backend(Backend("torch"))
BACKEND.register("dense_sift", f"{__name__}.dense_sift:dense_sift")
BACKEND.register("dense_color", f"{__name__}.dense_color:dense_color")
BACKEND.register("search_centers", f"{__name__}.search_centers:search_centers")
BACKEND.register("search_centers_backward", f"{__name__}.search_centers:search_centers_backward")
BACKEND.register("search_subspaces", f"{__name__}.search_subspaces:search_subspaces")
BACKEND.register("project", f"{__name__}.project:project")
BACKEND.register("project_backward", f"{__name__}.project:project_backward")
BACKEND.register("energies", f"{__name__}.energies:energies")
BACKEND.register("pool_moments", f"{__name__}.pool_moments:pool_moments")
BACKEND.register("pool_moments_backward", f"{__name__}.pool_moments:pool_moments_backward")
BACKEND.register("pool_residuals", f"{__name__}.pool_residuals:pool_residuals")
BACKEND.register("pool_posteriors", f"{__name__}.pool_posteriors:pool_posteriors")
BACKEND.register("smooth_chroma", f"{__name__}.smooth_chroma:smooth_chroma")
BACKEND.register("resize", f"{__name__}.resize:resize")
BACKEND.register("glance", f"{__name__}.glance:glance")
BACKEND.register("normalize", f"{__name__}.normalize:normalize")
BACKEND.register("spread_centers", f"{__name__}.spread_centers:spread_centers")
BACKEND.register("cluster_scatters", f"{__name__}.cluster_scatters:cluster_scatters")
