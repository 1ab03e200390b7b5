import grimp


def test_no_two_modules_import_each_other():
    graph = grimp.build_graph("saferl_core", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(imports) > 300
    assert [
        (one, other) for one in imports for other in imports[one] if one in imports[other]
    ] == []
