# Installs one package from conda-forge into a new prefix, if the machine has a client for it.
function(qk_install_from_conda_forge prefix package)
  find_program(QK_CONDA NAMES micromamba mamba conda)
  if(QK_CONDA)
    message(STATUS "qkernels: installing ${package} from conda-forge")
    execute_process(COMMAND
      ${CMAKE_COMMAND} -E env CONDA_PKGS_DIRS=${prefix}-downloads
      ${QK_CONDA} create --yes --quiet --no-deps --prefix ${prefix}
      --override-channels --channel conda-forge ${package})
  endif()
endfunction()
