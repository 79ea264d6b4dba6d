cling_dir = get_option('cling_dir')
if cling_dir == ''
  subdir_done()
endif

fs = import('fs')
cling_lib = cling_dir / 'lib'
bin_to_lib = fs.relative_to(get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('bindir'))
module_name = 'rote-shell-module'

# Cling must be given the standard headers that ROOT's own modules were compiled from.
cling_target = 'x86_64-conda-linux-gnu'
cling_compiler = find_program(cling_dir / 'bin' / cling_target + '-c++')
standard_headers = run_command(cling_compiler, '-print-file-name=include/c++', check: true).stdout().strip().replace('/bin/..', '')

shell_settings = {
  'ROTE_VERSION': meson.project_version(),
  'ROTE_CLING_DIR': cling_dir,
  'ROTE_CLING_TARGET': cling_target,
  'ROTE_CLING_STANDARD_HEADERS': standard_headers,
  'ROTE_MODULE_NAME': module_name,
  'ROTE_BIN_TO_LIB': bin_to_lib,
}
# Searched last, since ROOT's environment has its own copies of other libraries.
shell_args = ['-idirafter', cling_dir / 'include']
foreach name, value : shell_settings
  shell_args += f'-D@name@="@value@"'
endforeach
shell_rpath = (runtime_rpath == '' ? [] : [runtime_rpath]) + [cling_lib]

shell_build = {'include_directories': project_root, 'cpp_args': shell_args}

# ROOT's headers must be read in the standard that it was built with.
cling_glue = static_library(
  'cling_glue',
  'compiler.cpp',
  'completion.cpp',
  kwargs: shell_build,
  dependencies: [rote_dep, fmt],
  override_options: ['optimization=1', 'cpp_std=c++20'],
)

shell = executable(
  'rote-shell',
  'child.cpp',
  'commands.cpp',
  'declarations.cpp',
  'diagnostics.cpp',
  'editor.cpp',
  'evaluator.cpp',
  'header_index.cpp',
  'help.cpp',
  'image.cpp',
  'lexer.cpp',
  'main.cpp',
  'plot.cpp',
  'scopes.cpp',
  'session.cpp',
  'signals.cpp',
  'statements.cpp',
  'timing.cpp',
  'values.cpp',
  kwargs: shell_build,
  link_whole: cling_glue,
  dependencies: [
    rote_dep,
    fmt,
    dependency('CLI11', allow_fallback: true, include_type: 'system'),
    dependency('threads'),
    cpp.find_library('Core', dirs: cling_lib),
    cpp.find_library('edit', dirs: cling_lib),
  ],
  export_dynamic: true,  # For the functions in prelude.h.
  override_options: ['optimization=1'],
  build_rpath: ':'.join(shell_rpath),
  install_rpath: ':'.join(['$ORIGIN' / bin_to_lib] + shell_rpath),
  install: true,
  install_tag: 'shell',
)

# The shell includes every header, so a change to one remakes this too.
shell_module = custom_target(
  output: module_name,
  command: [find_program('make_module.sh'), shell, cling_compiler, meson.project_source_root() / 'include/rote', files('prelude.h'), '@OUTPUT@'],
  install: true,
  install_dir: get_option('libdir'),
  install_tag: 'shell',
)

alias_target('rote-shell', shell, shell_module)

if get_option('tests').allowed()
  python = find_program(cling_dir / 'bin/python')
  foreach name : ['commands', 'docs', 'language', 'terminal']
    test(
      'shell ' + name,
      python,
      args: ['-B', '-m', 'unittest', name + '_test'],
      workdir: meson.project_source_root() / 'tests/tools/shell',
      env: {'ROTE_SHELL': shell.full_path(), 'ROTE_BUILD': meson.project_build_root()},
      depends: [shell, shell_module],
      timeout: 300,
    )
  endforeach
endif
