"""Everything that the rebuild takes from elsewhere. Bazel loads this file and Python parses it: keep to literals."""

PINS = {
    "wheel": {
        "name": "ray",
        "version": "0.8.5",
        # Raise the number whenever the recipe changes what a wheel holds.
        "label": "rayvive.1",
        "pythons": ["3.7", "3.8"],
        "constraints": "legacy/requirements.txt",
    },
    # No hash of a source archive is on record, so the commit is what is verified.
    "source": {
        "url": "https://github.com/ray-project/ray",
        "tag": "ray-0.8.5",
        "commit": "2a2c15723b7cab124bd7f8d9a2b4d3b11dbf126e",
        "license": "Apache-2.0",
    },
    "tree": {
        # File, and the tokens that it must hold.
        "expect": {
            "BUILD.bazel": ["ray_pkg"],
            "WORKSPACE": [],
            "bazel/ray_deps_setup.bzl": ["com_github_nelhage_rules_boost"],
            "build.sh": ["ray_pkg"],
            "python/ray/__init__.py": ["0.8.5"],
            "python/setup.py": ["build.sh"],
        },
        "declarations": "bazel/ray_deps_setup.bzl",
        # Bazel 2 and 3.5 reject these, and no later option can cancel one.
        "drop_lines": {
            ".bazelrc": ["--incompatible_depset_is_not_iterable", "--experimental_ui_deduplicate"],
        },
        "commit_placeholder": "{{RAY_COMMIT_SHA}}",
        "target": "//:ray_pkg",
        # The target declares only a marker as its output. These show that it really ran.
        "target_writes": ["_raylet.so", "core/src/ray/raylet/raylet"],
    },
    "bazelisk": {
        "version": "1.28.1",
        "url": "https://github.com/bazelbuild/bazelisk/releases/download/v{version}/bazelisk-linux-{arch}",
        "sha256": {
            "amd64": "22e7d3a188699982f661cf4687137ee52d1f24fec1ec893d91a6c4d791a75de8",
            "arm64": "8ded44b58a0d9425a4178af26cf17693feac3b87bdcfef0a2a0898fcd1afc9f2",
        },
    },
    # 3.4 is the first Bazel with an arm64 binary; 4.0 rejects the protobuf that Ray pins.
    "bazel": {
        "version": "3.4.1",
        "base_url": "https://github.com/bazelbuild/bazel/releases/download",
        "sha256": {
            "amd64": "1a64c807716e10c872f1618852d95f4893d81667fe6e691ef696489103c9b460",
            "arm64": "07955cbef922b51025577df4e258d5dfc4f7adc5ec8ab110dedb411878d63627",
        },
        "flags": {
            # -w disarms the tree's -Werror wherever the two stand; -Wno-error would not.
            # Redis's debug information holds the path of a sandbox, which differs from build to build.
            "all": ["--compilation_mode=opt", "--copt=-w", "--host_copt=-w", "--action_env=REDIS_LDFLAGS=-Wl,--strip-debug"],
            "amd64": [],
            # jemalloc bakes in the builder's page size, and Arm kernels use three.
            "arm64": ["--action_env=USE_JEMALLOC=no"],
        },
    },
    "machine": {
        # GCC 10 made -fno-common the default, with which Redis 5.0.3 does not link.
        "newest_gcc": 9,
        "programs": ["curl", "git", "make", "tar", "unzip", "which"],
        "least_disk_mb": 10000,
        # A 4 GB virtual machine reports a little less than 4096.
        "least_memory_mb": 3584,
        "reserved_mb": 1536,
        "per_job_mb": 2048,
        "heap_mb": [1024, 3072],
    },
    # Archives whose first address is dead. Bazel takes them from a distdir by file name and hash.
    "distdir": {
        "boost": {
            "version": "1.71.0",
            "license": "BSL-1.0",
            "file": "boost_1_71_0.tar.bz2",
            "sha256": "d73a8da01e8bf8c7eda40b4c84915071a8c8a0df4a6734537ddde4a8580524ee",
            "declared_by_tree": True,
            "urls": [
                "https://archives.boost.io/release/1.71.0/source/boost_1_71_0.tar.bz2",
                "https://mirror.bazel.build/dl.bintray.com/boostorg/release/1.71.0/source/boost_1_71_0.tar.bz2",
            ],
        },
        "com_github_antirez_redis": {
            "version": "5.0.3",
            "license": "BSD-3-Clause",
            "file": "5.0.3.tar.gz",
            "sha256": "7084e8bd9e5dedf2dbb2a1e1d862d0c46e66cc0872654bdc677f4470d28d84c5",
            "declared_by_tree": False,
            "urls": ["https://github.com/redis/redis/archive/5.0.3.tar.gz"],
        },
        "net_zlib_zlib": {
            "version": "1.2.11",
            "license": "Zlib",
            "file": "zlib-1.2.11.tar.gz",
            "sha256": "c3e5e9fdd5004dcb542feda5ee4f0ff0744628baf8ed2dd5d66f8ca1197cb1a1",
            "declared_by_tree": False,
            "urls": [
                "https://mirror.bazel.build/zlib.net/zlib-1.2.11.tar.gz",
                "https://zlib.net/fossils/zlib-1.2.11.tar.gz",
            ],
        },
    },
    # Repositories that are replaced whole. On amd64 none is, so that it stays a control close to upstream.
    "overrides": {
        "com_github_nelhage_rules_boost": {
            "architectures": ["arm64"],
            "version": "2613d04ab3d22dfc4543ea0a083d9adeaa0daf09",
            "license": "Apache-2.0",
            "file": "2613d04ab3d22dfc4543ea0a083d9adeaa0daf09.tar.gz",
            "sha256": "512f913240e026099d4ca4a98b1ce8048c99de77fdc8e8584e9e2539ee119ca2",
            "urls": ["https://github.com/nelhage/rules_boost/archive/2613d04ab3d22dfc4543ea0a083d9adeaa0daf09.tar.gz"],
            "edited_file": "BUILD.boost",
            "expect": ["linux_aarch64", "jump_arm64_aapcs_elf_gas.S"],
            # An override bypasses Ray's patches. On Linux they do only this.
            "drop_entries": ["BOOST_FALLTHROUGH"],
        },
    },
    # Repositories that the tree's build.sh clones. GitHub serves a fork's commits from its parent too.
    "clones": {
        "pickle5-backport": {
            "commit": "8ffe41ceba9d5e2ce8a98190f6b3d2f3325e5a72",
            "license": "Python-2.0",
            "urls": ["https://github.com/suquark/pickle5-backport", "https://github.com/pitrou/pickle5-backport"],
        },
    },
    # Upstream's x86-64 wheels. The dashboard's files suit any machine, so they are taken from the first.
    "published": {
        "requirement": "ray==0.8.5",
        "file": "ray-0.8.5-cp37-cp37m-manylinux1_x86_64.whl",
        "sha256": {
            "3.7": "77d9d4b23f92eedb329c8400069b3cc6994e00f7397e4d9eb1fc8fbc8969b73d",
            "3.8": "36cf5db96011c4827915a7a2b3ff7b29718909d257e902657df6d4f79d563e24",
        },
        "borrowed_folder": "dashboard/client/build",
    },
    "python": {
        "tools": ["cython==0.29.15", "setuptools==57.5.0", "wheel==0.37.1"],
        # Source archives that are compiled into the wheel, at the versions that upstream's holds.
        "vendored": {
            "psutil": {
                "version": "5.7.0",
                "license": "BSD-3-Clause",
                "sha256": "685ec16ca14d079455892f25bd124df26ff9137664af445563c1bd36629b5e0e",
            },
            "setproctitle": {
                "version": "1.1.10",
                "license": "BSD-3-Clause",
                "sha256": "6283b7a58477dd8478fbb9e76defb37968ee4ba47b05ec1c053cb39638bd7398",
            },
        },
        # Requirements of Ray that have no arm64 wheel, built beside it.
        "companions": {
            "msgpack": {
                "version": "0.6.2",
                "license": "Apache-2.0",
                "sha256": "ea3c2f859346fcd55fc46e96885301d9c2f7a36d453f5d8f2967840efa1e1830",
            },
        },
    },
    # What the tree downloads by itself and links statically, for the SBOM: project, revision, licence, hash.
    # These come from releases next to 0.8.5, so each build records which of them Bazel really fetched.
    "linked_url": "https://github.com/{project}/archive/{revision}.tar.gz",
    "linked": [
        ["abseil/abseil-cpp", "aa844899c937bde5d2b24f276b59997e5b668bde", "Apache-2.0", "327a3883d24cf5d81954b8b8713867ecf2289092c7a39a9dc25a9947cf5b8b78"],
        ["apache/arrow", "af45b9212156980f55c399e2e88b4e19b4bb8ec1", "Apache-2.0", "2f0aaa50053792aa274b402f2530e63c1542085021cfef83beee9281412c12f6"],
        ["c-ares/c-ares", "e982924acee7f7313b4baa4ee5ec000c5e373c30", "MIT", "e8c2751ddc70fed9dc6f999acd92e232d5846f009ee1674f8aee81f19b2b915a"],
        ["census-instrumentation/opencensus-cpp", "3aa11f20dd610cb8d2f7c62e58d1e69196aadf11", "Apache-2.0", "a0b4e2d3c4479cc343c003f0c31f48e9e05461cb232815e348fc0358bfa8bb79"],
        ["civetweb/civetweb", "2c1caa6e690bfe3b435a10c372ab2dcd14b872e8", "MIT", "d576b2257fe116523e5644232868670dcdd6c89b8e42b69d51e26b146575ab6a"],
        ["cython/cython", "26cb654dcf4ed1b1858daf16b39fd13406b1ac64", "Apache-2.0", "d21e155ac9a455831f81608bb06620e4a1d75012a630faf11f4c25ad10cfc9bb"],
        ["gflags/gflags", "e171aa2d15ed9eb17054558e0b3a6a413bb01067", "BSD-3-Clause", "b20f58e7f210ceb0e768eb1476073d0748af9b19dfbbf53f4fd16e3fb49c5ac8"],
        ["google/boringssl", "83da28a68f32023fd3b95a8ae94991a07b1f6c62", "OpenSSL", "781fa39693ec2984c71213cd633e9f6589eaaed75e3a9ac413237edec96fd3b9"],
        ["google/flatbuffers", "63d51afd1196336a7d1f56a988091ef05deb1c62", "Apache-2.0", "3f469032571d324eabea88d7014c05fec8565a5877dbe49b2a52d8d1a0f18e63"],
        ["google/glog", "925858d9969d8ee22aabc3635af00a37891f4e25", "BSD-3-Clause", "fb86eca661497ac6f9ce2a106782a30215801bb8a7c8724c6ec38af05a90acf3"],
        ["google/protobuf", "09745575a923640154bcf307fba8aedff47f240a", "BSD-3-Clause", "416212e14481cff8fd4849b1c1c1200a7f34808a54377e22d7447efdf54ad758"],
        ["grpc/grpc", "4790ab6d97e634a1ede983be393f3bb3c132b2f7", "Apache-2.0", "df83bd8a08975870b8b254c34afbecc94c51a55198e6e3a5aab61d62f40b7274"],
        ["jupp0r/prometheus-cpp", "60eaa4ea47b16751a8e8740b05fe70914c68a480", "MIT", "ec825b802487ac18b0d98e2e8b7961487b12562f8f82e424521d0a891d9e1373"],
        ["madler/zlib", "cacf7f1d4e3d44d871b605da3b647f07d718623f", "Zlib", "6d4d6640ca3121620995ee255945161821218752b551a1a180f4215f7d124d45"],
        ["msgpack/msgpack-c", "8085ab8721090a447cf98bb802d1406ad7afe420", "BSL-1.0", "83c37c9ad926bbee68d564d9f53c6cbb057c1f755c264043ddd87d89e36d15bb"],
        ["protocolbuffers/upb", "9effcbcb27f0a665f9f345030188c0b291e32482", "BSD-3-Clause", "61d0417abd60e65ed589c9deee7c124fe76a4106831f6ad39464e1525cef1454"],
    ],
    # What it downloads and does not link, from the same releases. Only `rayvive build --check` reads these.
    "loaded": [
        ["https://github.com/bazelbuild/apple_support/releases/download/0.7.1/apple_support.0.7.1.tar.gz", "122ebf7fe7d1c8e938af6aeaee0efe788a3a2449ece5a8d6a428cb18d6f88033"],
        ["https://github.com/bazelbuild/bazel-skylib/releases/download/0.9.0/bazel_skylib-0.9.0.tar.gz", "1dde365491125a3db70731e25658dfdd3bc5dbdfd11b840b3e987ecf043c7ca0"],
        ["https://github.com/bazelbuild/rules_apple/archive/b869b0d3868d78a1d4ffd866ccb304fb68aa12c3.tar.gz", "bdc8e66e70b8a75da23b79f1f8c6207356df07d041d96d2189add7ee0780cf4e"],
        ["https://github.com/bazelbuild/rules_cc/archive/624b5d59dfb45672d4239422fa1e3de1822ee110.tar.gz", "35f2fb4ea0b3e61ad64a369de284e4fbbdcdba71836a5555abb5e194cf119509"],
        ["https://github.com/bazelbuild/rules_go/releases/download/0.18.5/rules_go-0.18.5.tar.gz", "a82a352bffae6bee4e95f68a8d80a70e87f42c4741e6a448bec11998fcc82329"],
        ["https://github.com/bazelbuild/rules_jvm_external/archive/2.10.tar.gz", "5c1b22eab26807d5286ada7392d796cbc8425d3ef9a57d114b79c5f8ef8aca7c"],
        ["https://github.com/envoyproxy/data-plane-api/archive/c83ed7ea9eb5fb3b93d1ad52b59750f1958b8bde.tar.gz", "9e8cf42abce32c9b0e9e271b0cb62803084cbe5e5b49f5d5c2aef0766f9d69ca"],
        ["https://github.com/google/bazel-common/archive/084aadd3b854cad5d5e754a7e7d958ac531e6801.tar.gz", "a6e372118bc961b182a3a86344c0385b6b509882929c6b12dc03bb5084c775d5"],
        ["https://github.com/google/googletest/archive/3306848f697568aacf4bcca330f6bdd5ce671899.tar.gz", "79ae337dab8e9ee6bd97a9f7134929bb1ddc7f83be9a564295b895865efe7dba"],
        ["https://github.com/nelhage/rules_boost/archive/5b53112431ef916381d6969f114727cc4f83960b.tar.gz", "32080749fdb8e4015815694a5c7d009f479e5f6a4da443d262bd7f28b8bd1b55"],
        ["https://github.com/ray-project/checkstyle_java/archive/ef367030d1433877a3360bbfceca18a5d0791bdd.tar.gz", "847d391156d7dcc9424e6a8ba06ff23ea2914c725b18d92028074b2ed8de3da9"],
        ["https://github.com/rules-proto-grpc/rules_proto_grpc/archive/a74fef39c5fe636580083545f76d1eab74f6450d.tar.gz", "2f6606151ec042e23396f07de9e7dcf6ca9a5db1d2b09f0cc93a7fc7f4008d1b"],
    ],
}
