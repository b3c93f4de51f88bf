# scripts/pack gives it the version and a root that holds the files.
# These forms are what the rpm of CentOS 7 can read.
%define _binary_payload w9.gzdio
%define _build_id_links none
%define __os_install_post %{nil}

Name: gpuvet
Version: %{gpuvet_version}
Release: 1
Summary: Watches, diagnoses and profiles Linux GPU nodes
License: Apache-2.0 AND LGPL-3.0-or-later AND MIT AND BSD-2-Clause AND BSD-3-Clause AND BSL-1.0 AND Zlib AND bzip2-1.0.6
Requires(post): /usr/sbin/useradd

%description
One program that checks NVIDIA GPU nodes, explains failed jobs, exports
dcgm-exporter's metrics, keeps jobs off sick nodes, and profiles them.
It loads NVIDIA's libraries where they are installed, and needs none.

%install
cp -a %{gpuvet_root}/. %{buildroot}

%post -f %{gpuvet_scripts}/after-install

%preun -f %{gpuvet_scripts}/before-removal

%files
%dir /etc/gpuvet
%dir /etc/gpuvet/checks.d
%dir /etc/gpuvet/rules.d
%config(noreplace) /etc/gpuvet/config.toml
%config(noreplace) /etc/gpuvet/serve.env
/usr/bin/gpuvet*
/usr/lib/systemd/system/gpuvet.service
/usr/lib/sysusers.d/gpuvet.conf
/usr/share/bash-completion/completions/gpuvet
/usr/share/doc/gpuvet
/usr/share/fish/vendor_completions.d/gpuvet.fish
/usr/share/man/man1/gpuvet*
/usr/share/zsh/site-functions/_gpuvet
